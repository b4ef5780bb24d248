"""What any of our web pages needs: the frame, cookies, forms, passwords and bounded bodies."""
