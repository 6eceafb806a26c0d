namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System.Security.Cryptography;
    using Antmicro.Renode.Core;

    /// <summary>ECB, which encrypts one block with AES-128.</summary>
    public sealed class Ecb : NrfPeripheral
    {
        public Ecb(IMachine machine) : base(machine) { }

        protected override bool Trigger(long task)
        {
            if(task == Start && Board.CanDma(this[DataPtr], 3 * Block))
            {
                var bus = Board.Machine.SystemBus;
                aes.Key = bus.ReadBytes(this[DataPtr], Block);
                var result = aes.EncryptEcb(bus.ReadBytes(this[DataPtr] + Block, Block), PaddingMode.None);
                bus.WriteBytes(result, this[DataPtr] + 2 * Block);
                // An alarm would come only at the quantum's end, so the caller's wait is a stall.
                Board.Stall(BlockTime);
                Raise(End);
            }
            return task == Start;
        }

        private const int Block = 16;
        private const long BlockTime = 7;
        private const long Start = 0x000, End = 0x100, DataPtr = 0x504;

        private readonly Aes aes = Aes.Create();
    }
}
