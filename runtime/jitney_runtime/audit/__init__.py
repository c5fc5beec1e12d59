"""At load: may it batch, pad, fuse or shrink, and what does a batch cost?"""
