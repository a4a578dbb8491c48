"""Subscriptions that send: webhooks, mail, and the WebSub hub."""
