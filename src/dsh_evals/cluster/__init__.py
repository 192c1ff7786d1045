"""`--cluster`: slots on Ray. Start at `opening.py`."""
