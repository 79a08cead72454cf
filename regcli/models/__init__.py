"""Networks, with slots that the regularizers fill."""
