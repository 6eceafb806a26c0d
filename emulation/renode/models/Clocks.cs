namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Linq;
    using Antmicro.Renode.Core;

    /// <summary>CLOCK and POWER, which share an address.</summary>
    public sealed class ClockAndPower : NrfPeripheral
    {
        public ClockAndPower(IMachine machine) : base(machine) { }

        /// <summary>The low-frequency clock's true rate, in ticks per microsecond.</summary>
        public double LowFrequencyRate => 0.032768 * (1 + (UsesCrystal ? Board.DriftPpm : RcErrorPpm) / 1e6);

        public override void Reset()
        {
            var cause = Board.TakeResetCause();
            var kept = cause == ResetCause.PowerOn ? new long[0] : new[] { ResetReas, GpRegRet, GpRegRet2 };
            var values = kept.ToDictionary(offset => offset, offset => this[offset]);
            base.Reset();
            foreach(var value in values)
            {
                this[value.Key] = value.Value;
            }
            this[ResetReas] |= (uint)cause;
            if(Board.IsPowered)
            {
                Board.Report("boot", cause);
            }
        }

        // Firmware polls until a crystal has started. A stall takes as long and costs the host nothing.
        protected override bool Trigger(long task)
        {
            switch(task)
            {
            case HfClkStart:
                Board.Stall(HighCrystalStart);
                this[HfClkStat] = Running | 1;
                Raise(HfClkStarted);
                return true;
            case HfClkStop:
                this[HfClkStat] = 0;
                return true;
            case LfClkStart:
                Board.Stall(UsesCrystal ? LowCrystalStart : RcStart);
                this[LfClkStat] = Running | (this[LfClkSrc] & 3);
                Raise(LfClkStarted);
                return true;
            default:
                return task == ConstLat || task == LowPwr;
            }
        }

        protected override void Write(long offset, uint value) =>
            this[offset] = offset == ResetReas ? this[offset] & ~value : value;

        private bool UsesCrystal => (this[LfClkSrc] & 3) != 0;

        private const double RcErrorPpm = 500;
        private const long HighCrystalStart = 360, LowCrystalStart = 250000, RcStart = 1000;
        private const uint Running = 1 << 16;
        private const long HfClkStart = 0x000, HfClkStop = 0x004, LfClkStart = 0x008, ConstLat = 0x078, LowPwr = 0x07C;
        private const long HfClkStarted = 0x100, LfClkStarted = 0x104;
        private const long ResetReas = 0x400, HfClkStat = 0x40C, LfClkStat = 0x418, LfClkSrc = 0x518;
        private const long GpRegRet = 0x51C, GpRegRet2 = 0x520;
    }

    /// <summary>A count that grows with time while it runs, and never wraps.</summary>
    public sealed class Counter
    {
        public bool IsRunning => rate > 0;

        public long At(long now) => start + (long)(Math.Max(0, now - since) * rate);

        /// <summary>When the count next equals `value` in the bits of `mask`, at least `lead` ticks ahead.</summary>
        public long TimeOf(long now, long value, long mask, int lead)
        {
            var first = At(now) + lead;
            return since + (long)((first + ((value - first) & mask) - start) / rate) + 1;
        }

        public void Run(long now, double ticksPerMicrosecond)
        {
            Set(now, At(now));
            rate = ticksPerMicrosecond;
        }

        public void Set(long now, long count)
        {
            start = count;
            since = now;
        }

        private long start;
        private long since;
        private double rate;
    }

    public sealed class Rtc : NrfPeripheral
    {
        public Rtc(IMachine machine) : base(machine) =>
            alarms = Enumerable.Range(0, Channels + 1).Select(_ => NewAlarm()).ToArray();

        public override void Reset()
        {
            base.Reset();
            counter = new Counter();
        }

        protected override bool Trigger(long task)
        {
            switch(task)
            {
            case Start:
                counter.Run(Board.Now, Board.Find<ClockAndPower>().LowFrequencyRate / (this[Prescaler] + 1));
                break;
            case Stop:
                counter.Run(Board.Now, 0);
                break;
            case Clear:
                counter.Set(Board.Now, 0);
                break;
            default:
                return false;
            }
            for(var channel = 0; channel <= Channels; channel++)
            {
                Arm(channel);
            }
            return true;
        }

        protected override uint Read(long offset) =>
            offset == Count ? (uint)(counter.At(Board.Now) & Mask) : this[offset];

        protected override void Write(long offset, uint value)
        {
            if(offset == EvtEnSet || offset == EvtEnClr)
            {
                this[EvtEn] = offset == EvtEnSet ? this[EvtEn] | value : this[EvtEn] & ~value;
                return;
            }
            this[offset] = value;
            if(offset >= Cc && offset < Cc + 4 * Channels)
            {
                Arm((int)(offset - Cc) / 4);
            }
        }

        /// <summary>
        /// The channel after the last stands for the overflow. A compare value less than two ticks
        /// ahead may be missed by the chip, so the model always misses it.
        /// </summary>
        private void Arm(int channel)
        {
            alarms[channel].Cancel();
            if(!counter.IsRunning)
            {
                return;
            }
            var isCompare = channel < Channels;
            var due = counter.TimeOf(Board.Now, isCompare ? this[Cc + 4 * channel] : 0, Mask, isCompare ? 2 : 1);
            var raised = isCompare ? Compare + 4 * channel : Overflow;
            alarms[channel].Set(due, () =>
            {
                Arm(channel);
                // Unlike other peripherals, the RTC raises only the events that are enabled.
                if(((this[IntEn] | this[EvtEn]) & Bit(raised)) != 0)
                {
                    Raise(raised);
                }
            });
        }

        private const int Channels = 4;
        private const long Mask = 0xFFFFFF;
        private const long Start = 0x000, Stop = 0x004, Clear = 0x008, Overflow = 0x104, Compare = 0x140;
        private const long EvtEn = 0x340, EvtEnSet = 0x344, EvtEnClr = 0x348;
        private const long Count = 0x504, Prescaler = 0x508, Cc = 0x540;

        private readonly Alarm[] alarms;
        private Counter counter = new Counter();
    }

    public sealed class Timer : NrfPeripheral
    {
        public Timer(IMachine machine) : base(machine) =>
            alarms = Enumerable.Range(0, Channels).Select(_ => NewAlarm()).ToArray();

        public override void Reset()
        {
            base.Reset();
            this[Prescaler] = 4;
            counter = new Counter();
            isStarted = false;
        }

        protected override bool Trigger(long task)
        {
            if(task == Start || task == Stop || task == Shutdown)
            {
                isStarted = task == Start;
                counter.Run(Board.Now, isStarted && this[Mode] == 0 ? 16.0 / (1 << (int)this[Prescaler]) : 0);
            }
            else if(task == Clear)
            {
                counter.Set(Board.Now, 0);
            }
            else if(task == Count)
            {
                CountOne();
            }
            else if(task >= Capture && task < Capture + 4 * Channels)
            {
                this[Cc + task - Capture] = (uint)(counter.At(Board.Now) & Mask);
            }
            else
            {
                return false;
            }
            Arm();
            return true;
        }

        protected override void Write(long offset, uint value)
        {
            this[offset] = value;
            Arm();
        }

        private long Mask => (1L << Widths[this[BitMode] & 3]) - 1;

        private void CountOne()
        {
            if(!isStarted || this[Mode] == 0)
            {
                return;
            }
            var count = (counter.At(Board.Now) + 1) & Mask;
            counter.Set(Board.Now, count);
            foreach(var channel in Enumerable.Range(0, Channels).Where(n => (this[Cc + 4 * n] & Mask) == count))
            {
                Match(channel);
            }
        }

        private void Arm()
        {
            foreach(var channel in Enumerable.Range(0, Channels))
            {
                alarms[channel].Cancel();
                if(counter.IsRunning)
                {
                    alarms[channel].Set(counter.TimeOf(Board.Now, this[Cc + 4 * channel], Mask, 1), () => Match(channel));
                }
            }
        }

        private void Match(int channel)
        {
            Arm();
            if(HasShort(channel))
            {
                Trigger(Clear);
            }
            if(HasShort(8 + channel))
            {
                Trigger(Stop);
            }
            Raise(Compare + 4 * channel);
        }

        private const int Channels = 4;
        private const long Start = 0x000, Stop = 0x004, Count = 0x008, Clear = 0x00C, Shutdown = 0x010, Capture = 0x040;
        private const long Compare = 0x140, Mode = 0x504, BitMode = 0x508, Prescaler = 0x510, Cc = 0x540;

        private static readonly int[] Widths = { 16, 8, 24, 32 };

        private readonly Alarm[] alarms;
        private Counter counter = new Counter();
        private bool isStarted;
    }

    public sealed class Watchdog : NrfPeripheral
    {
        public Watchdog(IMachine machine) : base(machine) => expiry = NewAlarm();

        public override void Reset()
        {
            base.Reset();
            this[Crv] = uint.MaxValue;
            this[RrEn] = this[Config] = 1;
        }

        protected override bool Trigger(long task)
        {
            if(task == Start && this[RunStatus] == 0)
            {
                if((this[Config] & 1) == 0)
                {
                    Violation("pausing during sleep is not modelled");
                }
                this[RunStatus] = 1;
                Reload();
            }
            return task == Start;
        }

        protected override void Write(long offset, uint value)
        {
            if(this[RunStatus] == 0)
            {
                this[offset] = value;
            }
            else if(offset >= Rr && offset < Rr + 32 && value == ReloadKey)
            {
                this[ReqStatus] &= ~(1u << (int)(offset - Rr) / 4);
                if(this[ReqStatus] == 0)
                {
                    Reload();
                }
            }
        }

        private void Reload()
        {
            this[ReqStatus] = this[RrEn];
            var period = (this[Crv] + 1.0) / Board.Find<ClockAndPower>().LowFrequencyRate;
            expiry.Set(Board.Now + (long)period, () => Board.Reset(ResetCause.Watchdog));
        }

        private const uint ReloadKey = 0x6E524635;
        private const long Start = 0x000, RunStatus = 0x400, ReqStatus = 0x404;
        private const long Crv = 0x504, RrEn = 0x508, Config = 0x50C, Rr = 0x600;

        private readonly Alarm expiry;
    }
}
