/* The bootloader uses only RAM that the image uses as its stack. A crash trace, which the image
   keeps above its stack, therefore survives the bootloader. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 8K
  RAM : ORIGIN = 0x20000000, LENGTH = 2K
}
