"""Training. Start at `loop.py` (the training loop) and `step.py` (one weight update)."""
