"""Taking the answer from a response, and marking it."""
