namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Concurrent;
    using System.Diagnostics;
    using System.Globalization;
    using System.IO;
    using System.Linq;
    using System.Threading;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Core.Extensions;
    using Antmicro.Renode.Time;

    /// <summary>
    /// Steers virtual time and serves the launcher, between quanta. Commands and reports are lines
    /// of words on two pipes; a report starts with its kind, its time and its board.
    /// </summary>
    public static class Testbed
    {
        /// <summary>
        /// The quantum while any processor is awake, in microseconds. An interrupt is late by at
        /// most this much; lowering it slows the emulation.
        /// </summary>
        private const long AwakeQuantum = 50;

        /// <summary>The longest jump over sleep, which bounds how long a command waits.</summary>
        private const long LongestQuantum = 1000000;

        /// <summary>The longest jump at a limited speed, in microseconds of the host's time.</summary>
        private const long PacedQuantum = 10000;

        /// <summary>How much lost time a limited speed may make up by running faster.</summary>
        private const long CatchUp = 500000;

        private const ulong ThumbBit = 1;
        private const int HardFault = 3;

        public static bool IsRunning { get; private set; }

        /// <summary>The monitor command `emulation StartTestbed`. It does not return.</summary>
        public static void StartTestbed(this Emulation emulation, string commandPipe, string reportPipe)
        {
            reports = new StreamWriter(new FileStream(reportPipe, FileMode.Open, FileAccess.Write)) { AutoFlush = true };
            var source = emulation.MasterTimeSource;
            source.Quantum = TimeInterval.FromMicroseconds(1);
            source.SyncHook += elapsed =>
                source.Quantum = TimeInterval.FromMicroseconds((ulong)Step((long)elapsed.TotalMicroseconds));
            IsRunning = true;
            emulation.StartAll();
            ReadCommands(commandPipe);
        }

        /// <summary>
        /// The board has written to its serial port. Host programs work in real time, so time passes
        /// no faster than that until one answers, or the board's `AnswerTime` is over.
        /// </summary>
        public static void AwaitAnswer(Board board) =>
            awaitedUntil = Math.Max(awaitedUntil, Timeline.Now + board.AnswerTime);

        public static void Send(string kind, long time, string board, params object[] fields) =>
            reports?.WriteLine($"{kind} {time} {board} {string.Join(" ", fields)}");

        /// <summary>Does all that is due at `now`, and returns the length of the next quantum.</summary>
        private static long Step(long now)
        {
            Timeline.AdvanceTo(now);
            while(commands.TryTake(out var command, Patience(now)))
            {
                Obey(command.Split(' '));
            }
            var awake = Board.All.Count(board => board.BeginQuantum()) > 0;
            var longest = awake ? AwakeQuantum : (long)Math.Min(LongestQuantum, PacedQuantum * Speed);
            return Math.Max(1, Math.Min(longest, Math.Min(Timeline.NextDue, holdAt) - now));
        }

        /// <summary>How many milliseconds to wait for a command before time goes on.</summary>
        private static int Patience(long now)
        {
            if(now >= holdAt)
            {
                if(!isHeld)
                {
                    Send("held", now, "-");
                }
                isHeld = true;
                return Timeout.Infinite;
            }
            if(Speed != pacedSpeed)
            {
                Repace();
            }
            if(double.IsInfinity(Speed))
            {
                return 0;
            }
            var allowed = pacedFrom + pace.Elapsed.TotalMilliseconds * 1000 * Speed;
            pacedFrom -= Math.Max(0, allowed - now - CatchUp);
            return (int)Math.Max(0, (now - allowed) / Speed / 1000);
        }

        private static double Speed => Timeline.Now < awaitedUntil ? Math.Min(1, speed) : speed;

        private static void Repace()
        {
            pacedSpeed = Speed;
            pacedFrom = Timeline.Now;
            pace.Restart();
        }

        private static void Obey(string[] words)
        {
            if(words[0] == "serial")
            {
                BoardNamed(words[1]).Find<Uarte>().Feed(Convert.FromHexString(words[2]));
                awaitedUntil = 0;
                return;
            }
            var reply = "";
            if(words[0] == "run")
            {
                holdAt = words[1] == "-" ? Timeline.Never : Timeline.Now + long.Parse(words[1]);
                speed = words[2] == "-" ? double.PositiveInfinity : Number(words[2]);
                isHeld = false;
                Repace();
            }
            else if(words[0] != "time")
            {
                reply = ObeyOn(BoardNamed(words[1]), words[0], words.Skip(2).ToArray());
            }
            Send("reply", Timeline.Now, "-", reply);
        }

        private static string ObeyOn(Board board, string command, string[] values)
        {
            var bus = board.Machine.SystemBus;
            switch(command)
            {
            case "fit":
                board.HasFirmware = bool.Parse(values[0]);
                board.Find<Shield>().IsFitted = bool.Parse(values[1]);
                board.DriftPpm = Number(values[2]);
                board.Random = new Random(int.Parse(values[3]));
                board.Find<Nvmc>().EraseCode();
                break;
            case "on":
                board.PowerOn();
                break;
            case "off":
                board.PowerOff();
                break;
            case "off-in-write":
                board.Find<Nvmc>().Flash.CutPowerInWord(int.Parse(values[0]));
                break;
            case "reset":
                board.Reset(ResetCause.Pin);
                break;
            case "program":
                board.Find<Nvmc>().Program(uint.Parse(values[0]), Convert.FromHexString(values[1]));
                break;
            case "jump":
                board.Find<CPU.CortexM>().PC = ulong.Parse(values[0]) | ThumbBit;
                break;
            case "time-calls":
                new CallTimer(board, ulong.Parse(values[0]));
                break;
            case "fault":
                board.Find<IRQControllers.NVIC>().SetPendingIRQ(HardFault);
                board.Wake();
                break;
            case "answer-time":
                board.AnswerTime = long.Parse(values[0]);
                break;
            case "celsius":
                board.Celsius = Number(values[0]);
                break;
            case "volts":
                board.SupplyVolts = Number(values[0]);
                break;
            case "drive":
                board.Find<Gpio>().Drive(int.Parse(values[0]), values[1] == "-" ? null : (bool?)bool.Parse(values[1]));
                break;
            case "level":
                return board.Find<Gpio>().Level(int.Parse(values[0]))?.ToString() ?? "-";
            case "read":
                return Convert.ToHexString(bus.ReadBytes(ulong.Parse(values[0]), int.Parse(values[1])));
            case "write":
                bus.WriteDoubleWord(ulong.Parse(values[0]), uint.Parse(values[1]));
                break;
            case "spi":
                return Convert.ToHexString(board.Find<Shield>().Radio.Transact(Convert.FromHexString(values[0])));
            case "radio-time":
                return string.Join(" ", board.Find<Shield>().Radio.TimeInModes());
            default:
                throw new ArgumentException($"unknown testbed command {command}");
            }
            return "";
        }

        /// <summary>Ends Renode with the launcher, however that ends.</summary>
        private static void ReadCommands(string pipe)
        {
            foreach(var line in File.ReadLines(pipe))
            {
                commands.Add(line);
            }
            Process.GetCurrentProcess().Kill();
        }

        private static Board BoardNamed(string name) => Board.All.First(board => board.Name == name);
        private static double Number(string text) => double.Parse(text, CultureInfo.InvariantCulture);

        private static readonly BlockingCollection<string> commands = new BlockingCollection<string>();
        private static readonly Stopwatch pace = new Stopwatch();
        private static StreamWriter reports;
        private static double speed = double.PositiveInfinity;
        private static double pacedSpeed, pacedFrom;
        private static long holdAt, awaitedUntil;
        private static bool isHeld;
    }
}
