"""The lock for heavy libraries, which are imported only when a run needs them."""

import threading

importing = threading.RLock()
"""Many runs may start at once, and threads that import parts of one library together can see it half made."""
