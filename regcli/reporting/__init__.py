"""How results are presented: sentences, tables, figures, the HTML report and the config reference."""
