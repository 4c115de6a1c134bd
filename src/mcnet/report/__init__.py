"""Pictures, pages and tables from finished results."""
