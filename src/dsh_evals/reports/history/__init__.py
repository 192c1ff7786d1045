"""What `history` prints and writes."""
