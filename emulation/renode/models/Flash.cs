namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Linq;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Bus;

    /// <summary>Flash, or the UICR: a write only clears bits, and nothing is lost in a reset.</summary>
    public sealed class Flash : IBytePeripheral, IWordPeripheral, IDoubleWordPeripheral, IKnownSize
    {
        public const int PageSize = 4096;
        public const long EraseTime = 85000;

        public Flash(IMachine machine, int size)
        {
            board = Board.Of(machine);
            bytes = Enumerable.Repeat((byte)0xFF, size).ToArray();
            writes = new byte[size / 4];
            erasedFor = new long[size / PageSize];
        }

        public long Size => bytes.Length;

        public void Reset() { }

        public byte ReadByte(long offset) => bytes[offset];
        public ushort ReadWord(long offset) => BitConverter.ToUInt16(bytes, (int)offset);
        public uint ReadDoubleWord(long offset) => BitConverter.ToUInt32(bytes, (int)offset);

        public void WriteByte(long offset, byte value) => board.Violation("Flash: only whole words can be written");
        public void WriteWord(long offset, ushort value) => WriteByte(offset, 0);

        public void WriteDoubleWord(long offset, uint value)
        {
            if(!board.Find<Nvmc>().AllowsWrite || offset % 4 != 0)
            {
                board.Violation($"Flash: a write at offset 0x{offset:X} is unaligned or not enabled in the NVMC");
                return;
            }
            var erased = erasedFor[offset / PageSize];
            erasedFor[offset / PageSize] = 0;
            if(++writes[offset / 4] > WritesPerErase || (erased > 0 && erased < EraseTime))
            {
                board.Violation($"Flash: the word at offset 0x{offset:X} needs a full erase before this write");
            }
            Change((int)offset, BitConverter.GetBytes(ReadDoubleWord(offset) & value), WriteTime);
            if(wordsUntilCut > 0 && --wordsUntilCut == 0)
            {
                cut.Set(board.Now - WriteTime / 2, board.PowerOff);
            }
        }

        /// <summary>Erases for a time. Until the times add up to a full erase, the page holds noise.</summary>
        public void Erase(int page, long duration)
        {
            var result = Enumerable.Repeat((byte)0xFF, PageSize).ToArray();
            erasedFor[page] += duration;
            if(erasedFor[page] < EraseTime)
            {
                Mix(result, 0, bytes.Skip(page * PageSize).Take(PageSize).ToArray());
            }
            else
            {
                Array.Clear(writes, page * PageSize / 4, PageSize / 4);
            }
            Change(page * PageSize, result, duration);
        }

        /// <summary>Erases a page and fills it at once, as a debug probe does.</summary>
        public void Program(int page, byte[] contents)
        {
            contents.CopyTo(bytes, page * PageSize);
            erasedFor[page] = 0;
            for(var word = page * PageSize / 4; word < (page + 1) * PageSize / 4; word++)
            {
                writes[word] = (byte)(ReadDoubleWord(word * 4) == uint.MaxValue ? 0 : 1);
            }
        }

        /// <summary>Cuts the board's power while this many-th word from now is being written.</summary>
        public void CutPowerInWord(int count) => wordsUntilCut = count;

        /// <summary>Leaves each bit of a change in progress either old or new.</summary>
        public void Tear()
        {
            if(board.Now < busyUntil)
            {
                Mix(bytes, changedAt, before);
            }
            wordsUntilCut = 0;
        }

        private void Change(int offset, byte[] result, long duration)
        {
            before = new byte[result.Length];
            Array.Copy(bytes, offset, before, 0, result.Length);
            result.CopyTo(bytes, offset);
            changedAt = offset;
            busyUntil = board.Now + duration;
            board.Stall(duration);
        }

        private void Mix(byte[] target, int offset, byte[] old)
        {
            for(var index = 0; index < old.Length; index++)
            {
                target[offset + index] ^= (byte)((target[offset + index] ^ old[index]) & board.Random.Next(256));
            }
        }

        private const long WriteTime = 41;
        private const int WritesPerErase = 2;

        private readonly Board board;
        private readonly byte[] bytes;
        private readonly byte[] writes;

        /// <summary>For each page, the time for which it has been erased since its last write.</summary>
        private readonly long[] erasedFor;

        private readonly Alarm cut = new Alarm();
        private byte[] before;
        private int changedAt;
        private int wordsUntilCut;
        private long busyUntil;
    }

    /// <summary>NVMC. The processor stalls while flash is busy, so it always finds the NVMC ready.</summary>
    public sealed class Nvmc : NrfPeripheral
    {
        public Nvmc(IMachine machine, Flash flash) : base(machine) => Flash = flash;

        public Flash Flash { get; }
        public bool AllowsWrite => this[Config] == WriteEnabled;

        /// <summary>Plain memory starts as zeros, and a new chip's flash as ones.</summary>
        public void EraseCode() => Program(0, Enumerable.Repeat((byte)0xFF, (int)CodeEnd).ToArray());

        /// <summary>Erases the page at an address and fills it at once, as a debug probe does.</summary>
        public void Program(uint address, byte[] contents)
        {
            if(address < CodeEnd)
            {
                Board.Machine.SystemBus.WriteBytes(contents, address);
            }
            else
            {
                Flash.Program((int)(address - CodeEnd) / Flash.PageSize, contents);
            }
        }

        public override void Reset()
        {
            base.Reset();
            this[Ready] = this[ReadyNext] = 1;
            this[PartialMilliseconds] = 10;
        }

        protected override void Write(long offset, uint value)
        {
            if(offset == ErasePage || offset == ErasePagePartial)
            {
                Erase(value, offset == ErasePage ? Flash.EraseTime : this[PartialMilliseconds] * 1000);
            }
            else if(offset == Config || offset == PartialMilliseconds || offset == ICacheCnf)
            {
                this[offset] = value;
            }
            else
            {
                Violation($"register 0x{offset:X3} is not modelled");
            }
        }

        private void Erase(uint address, long duration)
        {
            if(this[Config] != EraseEnabled || address >= FlashEnd || address % Flash.PageSize != 0)
            {
                Violation($"erasing 0x{address:X} is not enabled, or that is not the start of a page");
            }
            else if(address >= CodeEnd)
            {
                Flash.Erase((int)(address - CodeEnd) / Flash.PageSize, duration);
            }
            else if(duration < Flash.EraseTime)
            {
                Violation("a partial erase of code is not modelled");
            }
            else
            {
                Program(address, Enumerable.Repeat((byte)0xFF, Flash.PageSize).ToArray());
                Board.Stall(duration);
            }
        }

        /// <summary>Code lies below this, in plain memory.</summary>
        private long CodeEnd => FlashEnd - Flash.Size;

        private const uint WriteEnabled = 1, EraseEnabled = 2;
        private const long FlashEnd = 0x100000;
        private const long Ready = 0x400, ReadyNext = 0x408, Config = 0x504, ErasePage = 0x508;
        private const long ErasePagePartial = 0x518, PartialMilliseconds = 0x51C, ICacheCnf = 0x540;
    }

    /// <summary>FICR, with an identity that differs from board to board.</summary>
    public sealed class Ficr : IDoubleWordPeripheral, IKnownSize
    {
        public Ficr(IMachine machine) => board = Board.Of(machine);

        public long Size => 0x1000;

        public void Reset() { }

        public uint ReadDoubleWord(long offset)
        {
            switch(offset)
            {
            case DeviceId: case DeviceId + 4: case DeviceAddr: case DeviceAddr + 4:
                return unchecked((uint)(offset + 1000 * board.Index) * 0x9E3779B1);
            case Part:
                return 0x52840;
            case Variant:
                return 0x41414430; // "AAD0"
            default:
                return uint.MaxValue;
            }
        }

        public void WriteDoubleWord(long offset, uint value) => board.Violation("Ficr: it is read-only");

        private const long DeviceId = 0x060, DeviceAddr = 0x0A4, Part = 0x100, Variant = 0x104;

        private readonly Board board;
    }
}
