/* The addresses are those of boards/bootloader. boards/nrf52840/src/flash.rs has the rest of the map. */
MEMORY
{
  BOOTLOADER : ORIGIN = 0x00000000, LENGTH = 8K
  FLASH : ORIGIN = 0x00002000, LENGTH = 248K
  BOOT_STATE : ORIGIN = 0x00040000, LENGTH = 4K
  RAM : ORIGIN = 0x20000000, LENGTH = 256K
}

STACK_BYTES = 23552;
INCLUDE stack.x
INCLUDE version.x

_stext = ORIGIN(FLASH) + 0x150;

SECTIONS
{
  /* `make firmware` puts the bootloader here, so that one file sets up a whole board. */
  .bootloader :
  {
    LONG(0)
    . = LENGTH(BOOTLOADER);
  } > BOOTLOADER

  /* After the vector table: "LICNnode", the version from build.rs, and "NAME". */
  .image_header ORIGIN(FLASH) + 0x100 :
  {
    QUAD(0x65646F6E4E43494C)
    LONG(IMAGE_VERSION)
    LONG(0x454D414E)
  } > FLASH

  /* `make firmware` puts the names of the product and the board here, in 32 bytes each. */
  .image_names ORIGIN(FLASH) + 0x110 :
  {
    LONG(0)
    . += 60;
  } > FLASH

  /* Flashing this word erases its page, and so ends any update that was under way. */
  .boot_state :
  {
    LONG(0)
  } > BOOT_STATE
} INSERT AFTER .vector_table
