namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.CPU;
    using Antmicro.Renode.Time;

    /// <summary>The bits of POWER.RESETREAS. Power-on sets none.</summary>
    public enum ResetCause : uint { PowerOn = 0, Pin = 1, Watchdog = 2, Software = 4 }

    /// <summary>What the models of one board share: its time, its supply and its surroundings.</summary>
    public sealed class Board
    {
        public const uint RamStart = 0x20000000;
        public const int RamSize = 0x40000;

        /// <summary>What RAM holds after power-on: not zero, and nothing from before.</summary>
        private const byte RamFill = 0xA5;

        public static readonly List<Board> All = new List<Board>();

        public static Board Of(IMachine machine)
        {
            if(!All.Any(board => board.Machine == machine))
            {
                All.Add(new Board(machine, All.Count));
            }
            return All.First(board => board.Machine == machine);
        }

        public IMachine Machine { get; }
        public int Index { get; }
        public string Name => EmulationManager.Instance.CurrentEmulation[Machine];
        public Random Random { get; set; } = new Random(0);
        public double Celsius { get; set; } = 21;
        public double SupplyVolts { get; set; } = 3;
        public double DriftPpm { get; set; }
        public long AnswerTime { get; set; }
        public bool HasFirmware { get; set; }
        public bool IsPowered { get; private set; }

        /// <summary>The time at the processor's current instruction.</summary>
        public long Now => IsExecuting
            ? Math.Max(stalledUntil, Timeline.Now + (long)(Cycles - cyclesAtStart) / Cpu.PerformanceInMips)
            : Timeline.Now;

        public T Find<T>() where T : class, IPeripheral
        {
            if(!found.TryGetValue(typeof(T), out var part))
            {
                part = found[typeof(T)] = Machine.GetPeripheralsOfType<T>().First();
            }
            return (T)part;
        }

        public void Report(string kind, params object[] fields) => Testbed.Send(kind, Now, Name, fields);

        /// <summary>Reports something that the hardware forbids, or that no model covers.</summary>
        public void Violation(string what) => Report("violation", what);

        /// <summary>Tells the testbed that the processor may run in the next quantum.</summary>
        public void Wake() => woken = true;

        /// <summary>Holds the processor, interrupts included, for this many microseconds.</summary>
        public void Stall(long duration)
        {
            if(!IsExecuting)
            {
                return;
            }
            stalledUntil = Now + duration;
            stallEnd.Set(stalledUntil, Wake);
            Cpu.SkipTime(TimeInterval.FromMicroseconds((ulong)duration));
            Cpu.RequestReturn();
        }

        /// <summary>Whether EasyDMA can reach the range. If not, that is a violation.</summary>
        public bool CanDma(uint address, uint length)
        {
            var inRam = length == 0 || (address >= RamStart && (long)address + length <= RamStart + RamSize);
            if(!inRam)
            {
                Violation($"EasyDMA reaches only RAM, not {length} bytes at 0x{address:X8}");
            }
            return inRam;
        }

        public void Reset(ResetCause why)
        {
            cause = why;
            Machine.RequestReset();
            Wake();
        }

        /// <summary>Called once in each reset. One that no model asked for is the firmware's own.</summary>
        public ResetCause TakeResetCause()
        {
            var taken = cause;
            cause = ResetCause.Software;
            Wake();
            return taken;
        }

        public void PowerOn()
        {
            if(IsPowered)
            {
                return;
            }
            IsPowered = true;
            Machine.SystemBus.WriteBytes(Enumerable.Repeat(RamFill, RamSize).ToArray(), RamStart);
            Find<Shield>().PowerOn();
            Cpu.IsHalted = !HasFirmware;
            Reset(ResetCause.PowerOn);
        }

        public void PowerOff()
        {
            if(!IsPowered)
            {
                return;
            }
            IsPowered = false;
            Cpu.IsHalted = true;
            Find<Shield>().PowerOff();
            Find<Nvmc>().Flash.Tear();
            Reset(ResetCause.PowerOn);
            Report("off");
        }

        /// <summary>Returns whether the processor is awake, as far as can be told from outside.</summary>
        public bool BeginQuantum()
        {
            var instructions = Cpu.ExecutedInstructions;
            var awake = woken || instructions != instructionsAtStart;
            woken = false;
            instructionsAtStart = instructions;
            cyclesAtStart = Cycles;
            return awake;
        }

        private Board(IMachine machine, int index)
        {
            Machine = machine;
            Index = index;
        }

        private CortexM Cpu => Find<CortexM>();
        private ulong Cycles => Cpu.ExecutedInstructions + Cpu.SkippedInstructions;
        private bool IsExecuting => Testbed.IsRunning && Cpu.OnPossessedThread;

        private readonly Dictionary<Type, object> found = new Dictionary<Type, object>();
        private readonly Alarm stallEnd = new Alarm();
        private ResetCause cause = ResetCause.PowerOn;
        private ulong instructionsAtStart;
        private ulong cyclesAtStart;
        private long stalledUntil;
        private bool woken;
    }
}
