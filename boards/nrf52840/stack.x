/* The stack is at the bottom of RAM, so that an overflow faults instead of overwriting data.
   Each image's memory.x sets STACK_BYTES. The shell's `status` shows how much has been used. */
SECTIONS
{
  .stack (NOLOAD) : ALIGN(8)
  {
    _stack_end = .;
    . += STACK_BYTES;
    _stack_start = .;
  } > RAM
}
