"""One module a framework. Each runs in that framework's environment, where jitney cannot be imported."""
