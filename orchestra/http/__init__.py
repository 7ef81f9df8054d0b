"""HTTP code that the servers share: listening, loopback checks, and relaying to an upstream."""
