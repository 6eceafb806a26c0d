namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;
    using System.Linq;

    /// <summary>
    /// The SX1276 as its SPI and pins show it, after datasheet revision 4. What the datasheet
    /// forbids is reported as a violation. Sx1276Modem.cs has what happens on the air.
    /// </summary>
    public sealed partial class Sx1276
    {
        public Sx1276(Board board, Shield shield)
        {
            this.board = board;
            this.shield = shield;
            Air.Began += Consider;
        }

        public void PowerOn()
        {
            Restart();
            isInReset = false;
            readyAt = board.Now + PowerOnTime;
        }

        public void PowerOff()
        {
            Restart();
            Enter(Mode.Sleep);
        }

        public void HoldInReset(bool held)
        {
            if(held == isInReset)
            {
                return;
            }
            isInReset = held;
            if(held)
            {
                Restart();
                heldSince = board.Now;
                return;
            }
            if(board.Now - heldSince < ResetPulse)
            {
                Violation($"NRESET must stay low for {ResetPulse} us");
            }
            readyAt = Math.Max(readyAt, board.Now + ResetTime);
        }

        public void EndTransaction() => address = null;

        public byte[] Transact(byte[] sent)
        {
            var received = sent.Select(Exchange).ToArray();
            EndTransaction();
            return received;
        }

        /// <summary>The first byte is the address, with bit 7 set to write. All but the FIFO's then counts up.</summary>
        public byte Exchange(byte sent)
        {
            if(isInReset || board.Now < readyAt)
            {
                Violation("SPI access in reset, or before the chip is ready after it");
                return 0;
            }
            if(address == null)
            {
                address = sent & 0x7F;
                isWriting = sent >= 0x80;
                return 0;
            }
            var register = address.Value;
            if(register == Fifo)
            {
                return ExchangeFifo(sent);
            }
            address = (register + 1) & 0x7F;
            var before = Read(register);
            if(isWriting)
            {
                Write(register, sent);
            }
            return before;
        }

        /// <summary>The microseconds spent so far in each mode, in the order of RegOpMode.</summary>
        public IEnumerable<long> TimeInModes() =>
            timeInMode.Select((time, index) => index == (int)mode ? time + board.Now - modeSince : time);

        private enum Mode { Sleep, Standby, FsTx, Tx, FsRx, RxContinuous, RxSingle, Cad }

        [Flags]
        private enum Irq
        {
            None = 0, CadDetected = 1, CadDone = 4, TxDone = 8, ValidHeader = 16, CrcError = 32, RxDone = 64, RxTimeout = 128,
        }

        private bool IsLoRa => (registers[OpMode] & LongRangeMode) != 0;
        private bool IsActive => mode == Mode.Tx || mode >= Mode.RxContinuous;

        /// <summary>Addresses 0x0D to 0x3F lead to the FSK modem's page unless the LoRa one is selected.</summary>
        private bool IsFskRegister(int register) =>
            register >= FifoAddrPtr && register < DioMapping1 && (!IsLoRa || (registers[OpMode] & AccessSharedReg) != 0);

        private void Restart()
        {
            Enter(Mode.Standby);
            Array.Clear(registers, 0, registers.Length);
            Array.Clear(fskRegisters, 0, fskRegisters.Length);
            Array.Clear(fifo, 0, fifo.Length);
            foreach(var register in Writable)
            {
                registers[register.Key] = register.Value;
            }
            registers[Version] = 0x12;
            fskRegisters[ImageCal] = 0x82;
            address = null;
            UpdateDios();
        }

        private byte ExchangeFifo(byte sent)
        {
            if(!IsLoRa || mode == Mode.Sleep || board.Now < oscillatorAt)
            {
                Violation("the FIFO needs LoRa mode and a running crystal, which sleep stops");
                return 0;
            }
            if(isWriting && mode != Mode.Standby)
            {
                Violation($"the FIFO can be filled only in standby, not in {mode}");
                return 0;
            }
            var position = registers[FifoAddrPtr]++;
            var before = fifo[position];
            fifo[position] = isWriting ? sent : before;
            return before;
        }

        private byte Read(int register)
        {
            if(IsFskRegister(register))
            {
                return (byte)(fskRegisters[register] | (register == ImageCal && board.Now < calibratedAt ? ImageCalRunning : 0));
            }
            return register == OpMode ? (byte)(registers[OpMode] & ~7 | (int)mode) : registers[register];
        }

        private void Write(int register, byte value)
        {
            if(IsFskRegister(register))
            {
                WriteFsk(register, value);
            }
            else if(!Writable.ContainsKey(register))
            {
                Violation($"register 0x{register:X2} is read-only or reserved");
            }
            else if(register == OpMode)
            {
                WriteOpMode(value);
            }
            else if(IsActive && !Dynamic.Contains(register))
            {
                Violation($"register 0x{register:X2} is configuration, which cannot be written in {mode}");
            }
            else
            {
                registers[register] = register == IrqFlags ? (byte)(registers[register] & ~value) : value;
                UpdateDios();
            }
        }

        private void WriteFsk(int register, byte value)
        {
            if(register == ImageCal && (value & ImageCalStart) != 0)
            {
                if(IsLoRa || mode != Mode.Standby)
                {
                    Violation("image calibration needs standby in FSK mode");
                }
                calibratedAt = board.Now + CalibrationTime;
            }
            fskRegisters[register] = register == ImageCal ? (byte)(value & ~(ImageCalStart | ImageCalRunning)) : value;
        }

        private void WriteOpMode(byte value)
        {
            if(board.Now < calibratedAt)
            {
                Violation("the mode was changed during image calibration");
            }
            // Outside sleep, the chip ignores a write to LongRangeMode.
            var kept = mode == Mode.Sleep ? 0 : LongRangeMode;
            registers[OpMode] = (byte)(value & ~kept | registers[OpMode] & kept);
            var next = (Mode)(value & 7);
            if(next > Mode.Standby && !IsLoRa)
            {
                Violation($"{next} with the FSK modem is not modelled; LoRa can be selected only in sleep");
            }
            else if(next != mode)
            {
                Start(next);
            }
        }

        private void Raise(Irq flags)
        {
            registers[IrqFlags] |= (byte)((int)flags & ~registers[IrqFlagsMask]);
            UpdateDios();
        }

        private void UpdateDios()
        {
            for(var dio = 0; dio < DioSources.Length; dio++)
            {
                var source = DioSources[dio][registers[DioMapping1] >> (6 - 2 * dio) & 3];
                shield.SetDio(dio, (registers[IrqFlags] & (int)source) != 0);
            }
        }

        private void Violation(string what) => board.Violation($"SX1276: {what}");

        // Datasheet 7.2 and 2.1.3.8, in microseconds.
        private const long PowerOnTime = 10000, ResetPulse = 100, ResetTime = 5000, CalibrationTime = 10000;

        private const int Fifo = 0x00, OpMode = 0x01, Frf = 0x06, PaConfig = 0x09, PaRamp = 0x0A, FifoAddrPtr = 0x0D;
        private const int FifoTxBaseAddr = 0x0E, FifoRxBaseAddr = 0x0F, FifoRxCurrentAddr = 0x10, IrqFlagsMask = 0x11;
        private const int IrqFlags = 0x12, RxNbBytes = 0x13, ModemStat = 0x18, PktSnrValue = 0x19, PktRssiValue = 0x1A;
        private const int HopChannel = 0x1C, ModemConfig1 = 0x1D, ModemConfig2 = 0x1E, SymbTimeoutLsb = 0x1F, Preamble = 0x20;
        private const int PayloadLength = 0x22, MaxPayloadLength = 0x23, HopPeriod = 0x24, ModemConfig3 = 0x26;
        private const int InvertIq = 0x33, SyncWord = 0x39, ImageCal = 0x3B, DioMapping1 = 0x40, DioMapping2 = 0x41, Version = 0x42;
        private const int LongRangeMode = 0x80, AccessSharedReg = 0x40, ImageCalStart = 0x40, ImageCalRunning = 0x20;

        /// <summary>The registers that LoRa mode and the errata let a driver write, with their reset values.</summary>
        private static readonly Dictionary<int, byte> Writable = new Dictionary<int, byte>
        {
            [OpMode] = 0x09, [Frf] = 0x6C, [Frf + 1] = 0x80, [Frf + 2] = 0, [PaConfig] = 0x4F, [PaRamp] = 0x09,
            [0x0B] = 0x2B, [0x0C] = 0x20, [FifoAddrPtr] = 0, [FifoTxBaseAddr] = 0x80, [FifoRxBaseAddr] = 0,
            [IrqFlagsMask] = 0, [IrqFlags] = 0, [ModemConfig1] = 0x72, [ModemConfig2] = 0x70, [SymbTimeoutLsb] = 0x64,
            [Preamble] = 0, [Preamble + 1] = 8, [PayloadLength] = 1, [MaxPayloadLength] = 0xFF, [HopPeriod] = 0,
            [ModemConfig3] = 0, [0x27] = 0, [0x2F] = 0x20, [0x30] = 0, [0x31] = 0xC3, [InvertIq] = 0x27, [0x36] = 0x03,
            [0x37] = 0x0A, [SyncWord] = 0x12, [0x3A] = 0x52, [0x3B] = 0x1D, [DioMapping1] = 0, [DioMapping2] = 0,
            [0x44] = 0x2D, [0x4B] = 0x09, [0x4D] = 0x84, [0x61] = 0x13, [0x62] = 0x0E, [0x63] = 0x5B, [0x64] = 0xDB,
            [0x70] = 0xD0,
        };

        /// <summary>The registers that may be written while the modem works.</summary>
        private static readonly int[] Dynamic = { FifoAddrPtr, IrqFlagsMask, IrqFlags, DioMapping1, DioMapping2 };

        /// <summary>For DIO0 to DIO3, the flag that each mapping shows. Frequency hopping is left out.</summary>
        private static readonly Irq[][] DioSources =
        {
            new[] { Irq.RxDone, Irq.TxDone, Irq.CadDone, Irq.None },
            new[] { Irq.RxTimeout, Irq.None, Irq.CadDetected, Irq.None },
            new[] { Irq.None, Irq.None, Irq.None, Irq.None },
            new[] { Irq.CadDone, Irq.ValidHeader, Irq.CrcError, Irq.None },
        };

        private readonly Board board;
        private readonly Shield shield;
        private readonly byte[] registers = new byte[128];
        private readonly byte[] fskRegisters = new byte[128];
        private readonly byte[] fifo = new byte[256];
        private readonly long[] timeInMode = new long[8];
        private Mode mode;
        private int? address;
        private bool isWriting, isInReset;
        private long modeSince, heldSince, readyAt, oscillatorAt, calibratedAt;
    }
}
