"""Users' text files and tables, as people really save them."""
