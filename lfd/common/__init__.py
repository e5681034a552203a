"""What every part uses: errors, files, checked settings, and plain text."""
