package child

import "syscall"

// dieWithParent covers the child itself where there is no shell to guard it.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
