/* Its RAM is part of the image's stack, so a crash report in the image's RAM survives it. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 8K
  RAM : ORIGIN = 0x20000000, LENGTH = 2K
}
