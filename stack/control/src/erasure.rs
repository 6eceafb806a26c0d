//! A systematic Reed-Solomon code that a node can decode from flash, one block at a time.
//!
//! An object is cut into *source* blocks, and further *repair* blocks make up for lost ones.
//!
//! An object's blocks are assigned round-robin to *generations* of at most 128. Byte by byte, block
//! number `point` of a generation is the value at `point` of one polynomial over GF(256). Any *k*
//! blocks of a generation of *k* therefore give any other block, by Lagrange interpolation. The
//! sender computes repair blocks, and a node recovers lost blocks, with the same function,
//! [`interpolate`].

/// The length of a block in bytes. It is a whole number of flash words, and with its header fills a
/// frame.
pub const BLOCK_LEN: usize = 100;

/// The most source blocks in one generation. Larger generations need fewer repair blocks, but leave
/// fewer of the 256 points for them.
pub const MAX_GENERATION_BLOCKS: usize = 128;

/// The number of generations in the longest object.
pub const MAX_GENERATIONS: usize =
    (crate::MAX_OBJECT as usize).div_ceil(BLOCK_LEN * MAX_GENERATION_BLOCKS);

/// One source or repair block.
pub type Block = [u8; BLOCK_LEN];

/// How an object is divided into blocks and generations.
///
/// With *g* generations, block index *i* is point *i* / *g* of generation *i* mod *g*. The first
/// indices are thus the object itself in order, and an outage costs every generation equally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The number of source blocks.
    pub blocks: u16,
    /// The number of generations.
    pub generations: u16,
}

impl Layout {
    /// Returns the layout of an object of 1 to [`crate::MAX_OBJECT`] bytes. The last block is
    /// padded with zeros.
    pub fn for_len(len: u32) -> Self {
        let blocks = len.div_ceil(BLOCK_LEN as u32) as u16;
        Self {
            blocks,
            generations: blocks.div_ceil(MAX_GENERATION_BLOCKS as u16),
        }
    }

    /// Returns the number of block indices, including those of repair blocks.
    pub fn index_count(self) -> u16 {
        self.generations * 256
    }

    /// Returns the generation of the block at `index`.
    pub fn generation(self, index: u16) -> u16 {
        index % self.generations
    }

    /// Returns the point, within its generation, of the block at `index`.
    pub fn point(self, index: u16) -> u8 {
        (index / self.generations) as u8
    }

    /// Iterates over the indices of a generation's source blocks.
    pub fn sources(self, generation: u16) -> impl ExactSizeIterator<Item = u16> {
        (generation..self.blocks).step_by(self.generations.into())
    }
}

/// The powers of 2 in GF(256), modulo x^8 + x^4 + x^3 + x^2 + 1, and the table of logarithms.
static TABLES: ([u8; 255], [u8; 256]) = {
    let (mut powers, mut logs) = ([0; 255], [0; 256]);
    let (mut exponent, mut power) = (0, 1usize);
    while exponent < 255 {
        (powers[exponent], logs[power]) = (power as u8, exponent as u8);
        power = (power << 1) ^ ((power >> 7) * 0x11D);
        exponent += 1;
    }
    (powers, logs)
};

fn log(value: u8) -> usize {
    TABLES.1[usize::from(value)].into()
}

/// Computes the block at point `target` from the blocks of the same generation at `points`.
///
/// The points must differ from each other and from `target`. `read(i, block)` must fill in the
/// block at `points[i]`.
pub fn interpolate(points: &[u8], target: u8, read: &mut dyn FnMut(usize, &mut Block)) -> Block {
    let (mut sum, mut block) = ([0; BLOCK_LEN], [0; BLOCK_LEN]);
    for (at, &point) in points.iter().enumerate() {
        let others = points.iter().filter(|&&other| other != point);
        let factors = others.map(|other| 255 + log(target ^ other) - log(point ^ other));
        let weight = factors.sum::<usize>() % 255;
        read(at, &mut block);
        for (sum, &byte) in sum.iter_mut().zip(&block).filter(|(_, byte)| **byte != 0) {
            *sum ^= TABLES.0[(weight + log(byte)) % 255];
        }
    }
    sum
}

/// Returns an object's source or repair block at `index`.
pub fn encode(object: &[u8], index: u16) -> Block {
    let layout = Layout::for_len(object.len() as u32);
    let source = |index: u16, block: &mut Block| {
        let bytes = object
            .chunks(BLOCK_LEN)
            .nth(index.into())
            .unwrap_or_default();
        block.fill(0);
        block[..bytes.len()].copy_from_slice(bytes);
    };
    let mut block = [0; BLOCK_LEN];
    if index < layout.blocks {
        source(index, &mut block);
        return block;
    }
    let generation = layout.generation(index);
    let points: [u8; MAX_GENERATION_BLOCKS] = core::array::from_fn(|point| point as u8);
    let points = &points[..layout.sources(generation).len()];
    interpolate(points, layout.point(index), &mut |point, block| {
        source(point as u16 * layout.generations + generation, block)
    })
}
