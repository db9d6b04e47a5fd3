"""Reading and writing alignments and trees."""
