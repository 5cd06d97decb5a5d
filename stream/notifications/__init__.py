"""Alert delivery by e-mail, chat and webhook."""
