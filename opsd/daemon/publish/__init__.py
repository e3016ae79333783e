"""Emptying the outbox into the store and the webhook."""
