/* Tells the host pools which Python code asks for a block. */
#ifndef MP_CALL_SITE_H
#define MP_CALL_SITE_H

void mp_report_python_call_sites(void); /* once, with the GIL */

#endif
