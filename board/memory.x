/* src/flash.rs has the map of the rest of the flash. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 256K
}

/* The stack comes first, so that an overflow faults instead of overwriting data.
   Each firmware's build.rs gives its size. */
SECTIONS
{
  .stack (NOLOAD) : ALIGN(8)
  {
    _stack_end = .;
    . += STACK_BYTES;
    _stack_start = .;
  } > RAM
}
