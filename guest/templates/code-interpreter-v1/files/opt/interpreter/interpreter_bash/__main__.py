"""bash_kernel, with an interrupt that can be repeated."""

import contextlib
from typing import Any

import pexpect
from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp

PROMPT_PATIENCE = 1.0


class Kernel(BashKernel):
    def do_execute(
        self,
        code: str,
        silent: bool,
        store_history: bool = True,
        user_expressions: Any = None,
        allow_stdin: bool = False,
    ) -> Any:
        """A Ctrl-C that comes while Bash starts a job can be lost. bash_kernel then gives up at the
        next interrupt, and leaves the job running."""
        try:
            return super().do_execute(code, silent, store_history, user_expressions, allow_stdin)
        except KeyboardInterrupt:
            while not self._stop_job():
                pass
            return {"status": "abort", "execution_count": self.execution_count}

    def _stop_job(self) -> bool:
        """Reads every prompt, since each Ctrl-C that arrives makes one."""
        prompts = 0
        try:
            self.bashwrapper.child.sendintr()
            with contextlib.suppress(pexpect.TIMEOUT):
                while True:
                    self.bashwrapper._expect_prompt(timeout=PROMPT_PATIENCE)
                    prompts += 1
        except KeyboardInterrupt:
            return False
        return prompts > 0


IPKernelApp.launch_instance(kernel_class=Kernel)
