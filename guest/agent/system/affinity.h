/* In a microVM the agent keeps to the first vCPU, which takes the devices' interrupts. A request
 * then wakes no second vCPU, and writes to one CPU's share of the kernel's caches. */
#pragma once

/* Before any thread is started. */
void affinity_narrow(void);
/* Called every few seconds. The agent has every CPU for as long as it is found busy. */
void affinity_review(void);
/* Gives the calling thread, or child, every CPU again. Takes no lock and allocates nothing. */
void affinity_widen(void);
