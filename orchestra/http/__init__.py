"""What the ways in share: listening, the rules of loopback, and relaying to an upstream."""
