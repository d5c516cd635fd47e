"""What players and editors show. These formats are only written."""
