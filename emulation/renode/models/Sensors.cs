namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using Antmicro.Renode.Core;

    /// <summary>TEMP, which gives the board's temperature in quarters of a degree.</summary>
    public sealed class Temp : NrfPeripheral
    {
        public Temp(IMachine machine) : base(machine) => measuring = NewAlarm();

        protected override bool Trigger(long task)
        {
            measuring.Cancel();
            if(task == Start)
            {
                measuring.Set(Board.Now + MeasuringTime, () =>
                {
                    this[Result] = (uint)(int)Math.Round(Board.Celsius * 4);
                    Raise(DataRdy);
                });
            }
            return task == Start || task == Stop;
        }

        private const long MeasuringTime = 36;
        private const long Start = 0x000, Stop = 0x004, DataRdy = 0x100, Result = 0x508;

        private readonly Alarm measuring;
    }

    /// <summary>RNG. Its bytes come from the board's seed, so that a run can be repeated.</summary>
    public sealed class Rng : NrfPeripheral
    {
        public Rng(IMachine machine) : base(machine) => generating = NewAlarm();

        protected override bool Trigger(long task)
        {
            generating.Cancel();
            if(task == Start)
            {
                generating.Set(Board.Now + (this[Config] != 0 ? CorrectedByteTime : RawByteTime), () =>
                {
                    this[Value] = (uint)Board.Random.Next(256);
                    Trigger(HasShort(0) ? Stop : Start);
                    Raise(ValRdy);
                });
            }
            return task == Start || task == Stop;
        }

        private const long RawByteTime = 30, CorrectedByteTime = 120;
        private const long Start = 0x000, Stop = 0x004, ValRdy = 0x100, Config = 0x504, Value = 0x508;

        private readonly Alarm generating;
    }

    /// <summary>SAADC, for single-ended samples of the supply on channel 0.</summary>
    public sealed class Saadc : NrfPeripheral
    {
        public Saadc(IMachine machine) : base(machine) => converting = NewAlarm();

        protected override bool Trigger(long task)
        {
            switch(task)
            {
            case Start:
                this[Amount] = 0;
                Raise(Started);
                return true;
            case Sample:
                converting.Set(Board.Now + ConversionTime, Convert);
                return true;
            case Stop:
                converting.Cancel();
                Raise(Stopped);
                return true;
            case CalibrateOffset:
                converting.Set(Board.Now + CalibrationTime, () => Raise(CalibrateDone));
                return true;
            default:
                return false;
            }
        }

        private void Convert()
        {
            if(this[Enable] == 0 || this[PselP] != Vdd || this[Amount] >= this[MaxCnt])
            {
                Violation("only a started, enabled conversion of VDD on channel 0 is modelled");
                return;
            }
            var reference = (this[Config] >> 12 & 1) == 0 ? InternalReference : Board.SupplyVolts / 4;
            var steps = 256 << 2 * (int)this[Resolution];
            var result = Math.Min(steps - 1, Board.SupplyVolts * Gains[this[Config] >> 8 & 7] / reference * steps);
            if(Board.CanDma(this[Ptr], 2 * this[MaxCnt]))
            {
                Board.Machine.SystemBus.WriteWord(this[Ptr] + 2 * this[Amount]++, (ushort)result);
            }
            Raise(Done);
            Raise(ResultDone);
            if(this[Amount] == this[MaxCnt])
            {
                Raise(End);
            }
        }

        private const double InternalReference = 0.6;
        private const uint Vdd = 9;
        private const long ConversionTime = 12, CalibrationTime = 100;
        private const long Start = 0x000, Sample = 0x004, Stop = 0x008, CalibrateOffset = 0x00C;
        private const long Started = 0x100, End = 0x104, Done = 0x108, ResultDone = 0x10C, CalibrateDone = 0x110, Stopped = 0x114;
        private const long PselP = 0x510, Config = 0x518, Resolution = 0x5F0, Ptr = 0x62C, MaxCnt = 0x630, Amount = 0x634;

        private static readonly double[] Gains = { 1 / 6.0, 1 / 5.0, 1 / 4.0, 1 / 3.0, 1 / 2.0, 1, 2, 4 };

        private readonly Alarm converting;
    }
}
