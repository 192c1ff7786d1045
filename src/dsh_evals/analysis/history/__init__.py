"""Many runs side by side, and what they say of each case."""
