/* What the host pools need of the interpreter: which Python code asks for a block, and a safe place
 * from which to start a thread. */
#ifndef MP_INTERPRETER_H
#define MP_INTERPRETER_H

void mp_introduce_interpreter(void); /* once, with the GIL */

#endif
