"""What kind of thing a column holds, judged by its name and by a sample of its values."""
