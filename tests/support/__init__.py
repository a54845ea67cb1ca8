"""What the tests share: a scripted provider, an OTLP receiver, agents, and ways to run them."""
