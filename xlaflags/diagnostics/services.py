def compiling(c,o): c.cacheable=False
def finished(o): pass
