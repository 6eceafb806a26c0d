namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Bus;

    /// <summary>Ports P0 and P1, whose registers share a page, and the wires on their pins.</summary>
    public sealed class Gpio : IDoubleWordPeripheral, IKnownSize
    {
        public Gpio(IMachine machine) => board = Board.Of(machine);

        /// <summary>Raised with a pin whose level has changed.</summary>
        public event Action<int> Changed;

        public long Size => 0x1000;

        /// <summary>A pin's level, or null if it floats.</summary>
        public bool? Level(int pin) => levels[pin];

        /// <summary>Drives a pin from outside the chip. Null lets go of it.</summary>
        public void Drive(int pin, bool? level)
        {
            driven[pin] = level;
            Settle(1ul << pin);
        }

        public void Reset()
        {
            Array.Fill(config, Disconnected);
            output = latch = sensed = latchedMode = 0;
            Settle(ulong.MaxValue);
        }

        public uint ReadDoubleWord(long offset)
        {
            var first = FirstPin(ref offset);
            switch(offset)
            {
            case Out: case OutSet: case OutClr:
                return (uint)(output >> first);
            case In:
                return Gather(first, Input);
            case Dir: case DirSet: case DirClr:
                return Gather(first, pin => (config[pin] & IsOutput) != 0);
            case Latch:
                return (uint)(latch >> first);
            case DetectMode:
                return (uint)(latchedMode >> first) & 1;
            default:
                return IsPinConfig(offset) ? config[first + (offset - PinCnf) / 4] : 0;
            }
        }

        public void WriteDoubleWord(long offset, uint value)
        {
            var first = FirstPin(ref offset);
            var bits = (ulong)value << first;
            var port = (ulong)uint.MaxValue << first;
            switch(offset)
            {
            case Out: case OutSet: case OutClr:
                var before = output;
                output = offset == OutSet ? output | bits : offset == OutClr ? output & ~bits : output & ~port | bits;
                Settle(before ^ output);
                break;
            case Dir: case DirSet: case DirClr:
                for(var pin = first; pin < first + 32; pin++)
                {
                    var named = (bits >> pin & 1) != 0;
                    if(named || offset == Dir)
                    {
                        config[pin] = config[pin] & ~IsOutput | (named && offset != DirClr ? IsOutput : 0);
                    }
                }
                Settle(port);
                break;
            case Latch:
                // Bits that stay set after this write make a new edge on LDETECT.
                latch &= ~bits;
                detect = false;
                Settle(0);
                break;
            case DetectMode:
                latchedMode = (value & 1) != 0 ? latchedMode | port : latchedMode & ~port;
                break;
            default:
                if(IsPinConfig(offset))
                {
                    var pin = first + (int)(offset - PinCnf) / 4;
                    config[pin] = value;
                    Settle(1ul << pin);
                }
                break;
            }
        }

        private static int FirstPin(ref long offset)
        {
            var isSecondPort = offset >= Out + PortDistance - 4;
            offset -= isSecondPort ? PortDistance : 0;
            return isSecondPort ? 32 : 0;
        }

        private static uint Gather(int first, Func<int, bool> isSet)
        {
            var bits = 0u;
            for(var bit = 0; bit < 32; bit++)
            {
                bits |= isSet(first + bit) ? 1u << bit : 0;
            }
            return bits;
        }

        private bool IsPinConfig(long offset)
        {
            var known = offset >= PinCnf && offset < PinCnf + 32 * 4;
            if(!known)
            {
                board.Violation($"Gpio: there is no register 0x{offset:X3}");
            }
            return known;
        }

        private bool Input(int pin) => (config[pin] & Disconnected) == 0 && levels[pin] == true;

        private void Settle(ulong pins)
        {
            for(var pin = 0; pin < Pins; pin++)
            {
                if((pins >> pin & 1) != 0)
                {
                    SettlePin(pin);
                }
            }
            latch |= sensed;
            var wasDetected = detect;
            detect = (latch & latchedMode | sensed) != 0;
            if(detect && !wasDetected)
            {
                board.Find<Gpiote>().Detect();
            }
        }

        private void SettlePin(int pin)
        {
            var pull = config[pin] >> 2 & 3;
            var sense = config[pin] >> 16 & 3;
            var before = levels[pin];
            levels[pin] = (config[pin] & IsOutput) != 0
                ? (output >> pin & 1) != 0
                : driven[pin] ?? (pull == 0 ? null : (bool?)(pull == PullUp));
            var isSensed = sense == SenseHigh ? Input(pin) : sense == SenseLow && !Input(pin);
            sensed = isSensed ? sensed | 1ul << pin : sensed & ~(1ul << pin);
            if(levels[pin] != before)
            {
                board.Find<Gpiote>().Edge(pin, levels[pin] == true);
                Changed?.Invoke(pin);
            }
        }

        private const int Pins = 64;
        private const uint IsOutput = 1, Disconnected = 2, PullUp = 3, SenseHigh = 2, SenseLow = 3;
        private const long PortDistance = 0x300, Out = 0x504, OutSet = 0x508, OutClr = 0x50C, In = 0x510;
        private const long Dir = 0x514, DirSet = 0x518, DirClr = 0x51C, Latch = 0x520, DetectMode = 0x524, PinCnf = 0x700;

        private readonly Board board;
        private readonly uint[] config = new uint[Pins];
        private readonly bool?[] driven = new bool?[Pins];
        private readonly bool?[] levels = new bool?[Pins];
        private ulong output, latch, sensed, latchedMode;
        private bool detect;
    }

    /// <summary>The PORT event and the input channels.</summary>
    public sealed class Gpiote : NrfPeripheral
    {
        public Gpiote(IMachine machine) : base(machine) { }

        public void Detect() => Raise(Port);

        public void Edge(int pin, bool rising)
        {
            for(var channel = 0; channel < 8; channel++)
            {
                var config = this[Config + 4 * channel];
                if((config & 3) == EventMode && (config >> 8 & 63) == pin && (config >> (rising ? 16 : 17) & 1) != 0)
                {
                    Raise(In + 4 * channel);
                }
            }
        }

        private const uint EventMode = 1;
        private const long In = 0x100, Port = 0x17C, Config = 0x510;
    }

    /// <summary>The programmable channels from events to tasks, with their forks and groups.</summary>
    public sealed class Ppi : NrfPeripheral
    {
        public Ppi(IMachine machine) : base(machine) { }

        public void Publish(uint eventAddress)
        {
            var enabled = this[ChEn];
            for(var channel = 0; channel < Channels; channel++)
            {
                if((enabled >> channel & 1) != 0 && this[Eep + 8 * channel] == eventAddress)
                {
                    RunTask(this[Tep + 8 * channel]);
                    RunTask(this[Fork + 4 * channel]);
                }
            }
        }

        protected override bool Trigger(long task)
        {
            Write(task % 8 == 0 ? ChEnSet : ChEnClr, this[Group + task / 8 * 4]);
            return task < Groups * 8;
        }

        protected override uint Read(long offset) => this[offset == ChEnSet || offset == ChEnClr ? ChEn : offset];

        protected override void Write(long offset, uint value)
        {
            if(offset == ChEnSet || offset == ChEnClr)
            {
                this[ChEn] = offset == ChEnSet ? this[ChEn] | value : this[ChEn] & ~value;
                return;
            }
            this[offset] = value;
        }

        private void RunTask(uint address)
        {
            if(address != 0)
            {
                Board.Machine.SystemBus.WriteDoubleWord(address, 1);
            }
        }

        private const int Channels = 20, Groups = 6;
        private const long ChEn = 0x500, ChEnSet = 0x504, ChEnClr = 0x508, Eep = 0x510, Tep = 0x514, Group = 0x800, Fork = 0x910;
    }
}
