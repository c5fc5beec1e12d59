outputs: [hidden]
