"""What people read of a timeline: the page, and the summary."""
