"""`jitney convert`. No framework is imported here: `exporters` runs in an environment of its own."""
