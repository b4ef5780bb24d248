"""What the dashboard and the gateway's viewer share: page layout, cookies, forms, passwords and body limits."""
