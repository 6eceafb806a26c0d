//! A systematic Reed-Solomon code that a node can decode from flash, one block at a time.
//!
//! An object's blocks are dealt out in turn to *generations* of at most 128. Byte by byte, block
//! number `point` of a generation is the value at `point` of one polynomial over GF(256). Any *k*
//! blocks of a generation of *k* thus give any other, by Lagrange's formula: the sender makes
//! repair blocks and a node makes lost ones with the same function.

/// The bytes of a block: whole flash words, which with a header fill a frame.
pub const BLOCK_LEN: usize = 100;

/// Larger generations need less repair, and leave fewer of the 256 points for it.
pub const MAX_GENERATION_BLOCKS: usize = 128;

pub const MAX_GENERATIONS: usize = (crate::MAX_OBJECT as usize).div_ceil(BLOCK_LEN * MAX_GENERATION_BLOCKS);

pub type Block = [u8; BLOCK_LEN];

/// How an object is cut up. Index *i* is point *i* / *g* of generation *i* mod *g*, so the first
/// indices are the object in order, and an outage costs every generation the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub blocks: u16,
    pub generations: u16,
}

impl Layout {
    /// For 1 to [`crate::MAX_OBJECT`] bytes. The last block is filled up with zeros.
    pub fn for_len(len: u32) -> Self {
        let blocks = len.div_ceil(BLOCK_LEN as u32) as u16;
        Self {
            blocks,
            generations: blocks.div_ceil(MAX_GENERATION_BLOCKS as u16),
        }
    }

    /// How many indices there are, repair blocks included.
    pub fn index_count(self) -> u16 {
        self.generations * 256
    }

    pub fn generation(self, index: u16) -> u16 {
        index % self.generations
    }

    pub fn point(self, index: u16) -> u8 {
        (index / self.generations) as u8
    }

    /// The indices of a generation's own blocks.
    pub fn sources(self, generation: u16) -> impl ExactSizeIterator<Item = u16> {
        (generation..self.blocks).step_by(self.generations.into())
    }
}

/// Powers of 2 modulo x^8 + x^4 + x^3 + x^2 + 1, and their logarithms.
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

/// The block at `target`, from the blocks at `points`, which differ from it and from each other.
/// `read` fills in the block of `points[i]`.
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

/// The block of an object at any of its layout's indices.
pub fn encode(object: &[u8], index: u16) -> Block {
    let layout = Layout::for_len(object.len() as u32);
    let source = |index: u16, block: &mut Block| {
        let bytes = object.chunks(BLOCK_LEN).nth(index.into()).unwrap_or_default();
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
