"""Tables in files: their cells, what each column means, and tables written back."""
