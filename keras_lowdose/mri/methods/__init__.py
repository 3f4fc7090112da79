"""Networks that learn from one scan, and their fit loops."""
