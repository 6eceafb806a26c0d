/* Starts a program on QEMU's MPS2 board, whose memory at address 0 is RAM. newlib does the rest. */
#include <stdint.h>
#include <unistd.h>

/* The coprocessor access control register, and full access to the FPU. */
#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define FPU_ON (0xFu << 20)

void _start(void);

static void reset(void)
{
    /* Left off for soft float, so that any use of it is a fault. */
#ifdef __ARM_PCS_VFP
    CPACR |= FPU_ON;
#endif
    _start();
}

static void fault(void)
{
    _exit(99);
}

/* The stack pointer, reset, NMI and HardFault. */
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {
    (void (*)(void))0x400000, reset, fault, fault};
