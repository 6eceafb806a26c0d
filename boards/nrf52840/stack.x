/* The stack comes first, so that an overflow faults instead of overwriting data.
   Each firmware's memory.x gives its size. The shell's `status` shows how much has been used. */
SECTIONS
{
  .stack (NOLOAD) : ALIGN(8)
  {
    _stack_end = .;
    . += STACK_BYTES;
    _stack_start = .;
  } > RAM
}
