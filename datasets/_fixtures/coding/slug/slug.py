"""Text helpers for the blog's addresses."""
