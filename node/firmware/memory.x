/* The addresses must match boards/bootloader/src/lib.rs. boards/nrf52840/src/flash.rs has the rest
   of the flash map. */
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

/* `make firmware` compares the size of an update with this. */
_image_slot_size = LENGTH(FLASH);

/* The code starts after the image's header. */
_stext = ORIGIN(FLASH) + 0x150;

SECTIONS
{
  /* `make firmware` puts the bootloader here, so that one file sets up a whole board. */
  .bootloader :
  {
    LONG(0)
    . = LENGTH(BOOTLOADER);
  } > BOOTLOADER

  /* The image's header follows the vector table. stack/control/src/image.rs parses it.
     It starts with "LICNnode", the version from build.rs, and "NAME". */
  .image_header ORIGIN(FLASH) + 0x100 :
  {
    QUAD(0x65646F6E4E43494C)
    LONG(IMAGE_VERSION)
    LONG(0x454D414E)
  } > FLASH

  /* `make firmware` puts the product's name here, padded to 32 bytes. */
  .image_product ORIGIN(FLASH) + 0x110 :
  {
    LONG(0)
    . += 28;
  } > FLASH

  /* The board's name, from src/image_header.rs. */
  .image_board ORIGIN(FLASH) + 0x130 :
  {
    KEEP(*(.image_board))
  } > FLASH

  /* Flashing this word erases the bootloader's state page, which ends any update under way. */
  .boot_state :
  {
    LONG(0)
  } > BOOT_STATE
} INSERT AFTER .vector_table

ASSERT(SIZEOF(.image_board) == 32, "the board's name is missing from the image's header");
