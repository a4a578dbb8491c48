"""MQTT, NATS and STOMP, with their stock clients."""
