//! Names and their components.

use core::cmp::Ordering;
use core::hash::{Hash, Hasher};

use super::Error;
use super::tlv::{Reader, Writer};

/// One component of a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Component<'a> {
    /// The component's TLV type.
    pub kind: u16,
    /// The component's bytes.
    pub value: &'a [u8],
}

impl<'a> Component<'a> {
    /// The type of an ImplicitSha256DigestComponent.
    pub const IMPLICIT_DIGEST: u16 = 1;
    /// The type of a ParametersSha256DigestComponent.
    pub const PARAMETERS_DIGEST: u16 = 2;
    /// The type of a GenericNameComponent.
    pub const GENERIC: u16 = 8;

    /// Makes a generic component.
    pub const fn generic(value: &'a [u8]) -> Self {
        Self {
            kind: Self::GENERIC,
            value,
        }
    }

    /// Returns the value if the component is generic.
    pub fn as_generic(self) -> Option<&'a [u8]> {
        (self.kind == Self::GENERIC).then_some(self.value)
    }

    /// Parses a generic component as a decimal number. A sign or a leading zero is refused, so that
    /// each number has exactly one name.
    pub fn as_decimal(self) -> Option<u64> {
        match self.as_generic()? {
            [] | [b'0', _, ..] => None,
            digits => digits.iter().try_fold(0u64, |sum, &digit| {
                let digit = digit.is_ascii_digit().then(|| digit - b'0')?;
                sum.checked_mul(10)?.checked_add(digit.into())
            }),
        }
    }

    fn checked(kind: u32, value: &'a [u8]) -> Result<Self, Error> {
        match u16::try_from(kind) {
            Ok(0) | Err(_) => Err(Error::Unexpected(kind)),
            Ok(Self::IMPLICIT_DIGEST | Self::PARAMETERS_DIGEST) if value.len() != 32 => {
                Err(Error::BadValue(kind))
            }
            Ok(kind) => Ok(Self { kind, value }),
        }
    }
}

/// A borrowed NDN name whose encoding has been checked. Names compare in NDN's canonical order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    /// The name `/`, which has no components.
    pub const ROOT: Self = Self(&[]);

    /// Checks a sequence of encoded components, which is the value of a Name element.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        for element in Reader::new(bytes) {
            let (kind, value) = element?;
            Component::checked(kind, value)?;
        }
        Ok(Self(bytes))
    }

    /// Returns the encoded components, as [`Name::parse`] takes them.
    pub const fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Iterates over the components.
    pub fn components(self) -> Components<'a> {
        Components(Reader::new(self.0))
    }

    /// Returns the number of components.
    pub fn len(self) -> usize {
        self.components().count()
    }

    /// Whether the name has no components.
    pub const fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Returns the component at `index`, counting from 0.
    pub fn get(self, index: usize) -> Option<Component<'a>> {
        self.components().nth(index)
    }

    /// Returns the last component.
    pub fn last(self) -> Option<Component<'a>> {
        self.components().last()
    }

    /// Returns the first `count` components, or all of them if there are fewer.
    pub fn prefix(self, count: usize) -> Self {
        Self(&self.0[..self.0.len() - self.suffix(count).0.len()])
    }

    /// Returns the components after the first `from`.
    pub fn suffix(self, from: usize) -> Self {
        let mut components = self.components();
        components.by_ref().take(from).for_each(drop);
        Self(components.0.rest())
    }

    /// Iterates over every prefix, from [`Name::ROOT`] to the name itself.
    pub fn prefixes(self) -> impl Iterator<Item = Self> {
        let mut components = self.components();
        core::iter::successors(Some(Self::ROOT), move |_| {
            components.next()?;
            Some(Self(&self.0[..self.0.len() - components.0.rest().len()]))
        })
    }

    /// Whether `prefix` is a prefix of this name, or equal to it.
    pub fn starts_with(self, prefix: Name) -> bool {
        self.0.starts_with(prefix.0)
    }

    /// Returns the components after `prefix`, if the name starts with it.
    pub fn strip_prefix(self, prefix: Name) -> Option<Self> {
        self.0.strip_prefix(prefix.0).map(Self)
    }

    /// Splits off the last component's value if that component has the type `kind`. Otherwise
    /// returns the whole name and `None`.
    pub fn split_last_of(self, kind: u16) -> (Self, Option<&'a [u8]>) {
        match self.last() {
            Some(last) if last.kind == kind => (self.prefix(self.len() - 1), Some(last.value)),
            _ => (self, None),
        }
    }

    pub(crate) fn begins_with_word(self, word: &[u8]) -> bool {
        self.get(0) == Some(Component::generic(word))
    }
}

/// An iterator over the components of a [`Name`].
#[derive(Clone, Debug)]
pub struct Components<'a>(Reader<'a>);

impl<'a> Iterator for Components<'a> {
    type Item = Component<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let (kind, value) = self.0.next()?.ok()?;
        let kind = kind as u16;
        Some(Component { kind, value })
    }
}

/// An owned name of up to `N` encoded bytes. An append that fails leaves the name unchanged.
#[derive(Clone)]
pub struct NameBuf<const N: usize = 160> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> NameBuf<N> {
    /// Makes the name `/`.
    pub const fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }

    /// Borrows the name.
    pub fn as_name(&self) -> Name<'_> {
        Name(&self.bytes[..self.len])
    }

    /// Appends a component. Fails if the component is invalid or does not fit.
    pub fn push(&mut self, component: Component) -> Result<(), Error> {
        let kind = component.kind.into();
        Component::checked(kind, component.value)?;
        self.append(|writer| writer.put(kind, component.value))
    }

    /// Appends a generic component.
    pub fn push_generic(&mut self, value: &[u8]) -> Result<(), Error> {
        self.push(Component::generic(value))
    }

    /// Appends a generic component that holds `number` in decimal.
    pub fn push_decimal(&mut self, mut number: u64) -> Result<(), Error> {
        let mut digits = [0; 20];
        let mut first = digits.len();
        loop {
            first -= 1;
            digits[first] = b'0' + (number % 10) as u8;
            number /= 10;
            if number == 0 {
                return self.push_generic(&digits[first..]);
            }
        }
    }

    /// Appends all components of `suffix`.
    pub fn extend(&mut self, suffix: Name) -> Result<(), Error> {
        self.append(|writer| writer.raw(suffix.0))
    }

    fn append(&mut self, write: impl FnOnce(&mut Writer)) -> Result<(), Error> {
        let mut writer = Writer::new(&mut self.bytes[self.len..]);
        write(&mut writer);
        self.len += writer.finish()?.len();
        Ok(())
    }
}

impl<const N: usize> Default for NameBuf<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> TryFrom<Name<'_>> for NameBuf<N> {
    type Error = Error;

    fn try_from(name: Name) -> Result<Self, Error> {
        let mut owned = Self::new();
        owned.extend(name)?;
        Ok(owned)
    }
}

impl<const N: usize> PartialEq for NameBuf<N> {
    fn eq(&self, other: &Self) -> bool {
        self.as_name() == other.as_name()
    }
}

impl<const N: usize> Eq for NameBuf<N> {}

impl<const N: usize> PartialOrd for NameBuf<N> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const N: usize> Ord for NameBuf<N> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_name().cmp(&other.as_name())
    }
}

impl<const N: usize> Hash for NameBuf<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_name().hash(state);
    }
}
