"""What any machine keeps and does. Operations return values and print nothing."""
